"""This package has the adapter for IBM Spectrum LSF 10.1."""
