"""Errors, messages, memory, time and safe file writes."""
