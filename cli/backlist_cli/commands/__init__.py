"""The commands. They parse options and print results."""
