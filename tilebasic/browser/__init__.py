"""The Python side of the playground. Its page, in playground/, only calls this."""
