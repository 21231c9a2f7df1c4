"""Threads and progress: how a fit uses the machine and talks to the user while it runs."""
