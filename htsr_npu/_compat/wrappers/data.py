"""Names of the data and series packages in earlier releases that the package no longer uses."""

ARE_GAPS, IS_LONG = "and are gaps", "the file is long"
