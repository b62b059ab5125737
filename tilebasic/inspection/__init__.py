"""The tools that inspect a kernel: DEBUG, ENTER, TRACE, EXPLAIN, TIME, TUNE and SHOW."""
