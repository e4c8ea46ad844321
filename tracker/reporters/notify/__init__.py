"""The `notify` reporter sends short messages to people, through the apprise library."""
