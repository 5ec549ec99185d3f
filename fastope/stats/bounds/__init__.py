"""Guaranteed intervals: row terms, the bets on them, and the bounds that their wealth gives."""
