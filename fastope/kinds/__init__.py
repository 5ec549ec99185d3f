"""Kinds of log. Each turns a batch and the targets into row terms."""
