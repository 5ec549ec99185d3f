"""Many passes over one log, with each event in the same random fold every time."""
