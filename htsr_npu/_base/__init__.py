"""What every layer may use: errors, progress reports, whole-or-nothing writes, child processes and pages."""
