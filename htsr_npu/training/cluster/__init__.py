"""Run on several nodes: start Ray on each, and check that they are alike and reach each other."""
