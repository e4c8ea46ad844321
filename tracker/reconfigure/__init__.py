"""This package takes up changed settings, and keeps a change from cutting live jobs off."""
