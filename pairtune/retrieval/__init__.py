"""Searching texts: three kinds of `Index`, and the negatives and candidates that they give."""
