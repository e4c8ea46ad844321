"""The outside services that both a source and a reporter call."""
