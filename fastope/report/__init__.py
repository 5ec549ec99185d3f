"""Results, as JSON, tables, text and HTML."""
