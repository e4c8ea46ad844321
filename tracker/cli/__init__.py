"""The `tracker` command.

So that `--help` is quick, these modules import the rest of the package inside their commands.
"""
