"""The course: lessons, their grader, and what `learn` and LEARN do."""
