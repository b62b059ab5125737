"""Looking inside kernels: DEBUG, ENTER, TRACE, EXPLAIN, TIME, TUNE and SHOW."""
