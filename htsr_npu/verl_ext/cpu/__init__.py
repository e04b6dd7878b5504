"""What only a CPU needs: a platform for verl, forked workers and a weight transport over gloo."""
