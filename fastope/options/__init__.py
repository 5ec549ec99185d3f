"""Every option, declared once: its type, default, check and meaning.

The library's signatures and docstrings, the command and saved settings all follow from these.
"""
