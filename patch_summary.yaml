format_version: 1
patches: []
