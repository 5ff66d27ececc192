"""Describe a net from the operators that it ran: its layers, gates, branches and samples."""
