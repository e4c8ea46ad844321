"""This package is the `local` scheduler, whose queue and jobs carry on without the daemon."""
