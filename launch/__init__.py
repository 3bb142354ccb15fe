"""The command line: it turns flags into a config, and calls a study.

This is the only code that may change a setting of JAX or of the process.
"""
