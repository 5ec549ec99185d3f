"""Target policies in the forms that users hold them."""
