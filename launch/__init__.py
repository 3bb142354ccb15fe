"""The command line: flags in, study called."""
