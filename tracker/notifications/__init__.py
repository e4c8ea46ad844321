"""This package decides what a `notify` reporter tells a person, and puts that in the outbox."""
