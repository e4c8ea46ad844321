"""The `github` reporter keeps a comment on a pull request and a status on a commit."""
