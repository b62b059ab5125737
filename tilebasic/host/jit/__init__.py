"""Translates the statements that the host runs often into Python, for the types that they have met.

The evaluator alone defines the language. It runs every statement at first, and a `Profile` notes
the types that it sees. Once a loop or a FUNCTION has repaid the cost, its steps become one Python
function, in which variables are locals and names are already resolved. `s = s + A[i] * 2` becomes

    if i < 0: raise Unusual
    t0 = views["read"][A][i]
    if type(t0) is not float32: raise Unusual
    s = s + t0 * 2

Translated code handles only the ordinary case. At any exception (a new type, an overflow, a bad
subscript) it puts its locals back in the frame, and the evaluator runs that step again and gives
the result or the error. Calls that the step has already made are not repeated: their results are
handed over. Whatever has no translation, such as PRINT, is a call of the evaluator.

Work on whole arrays becomes calls of small functions (`arrays.py`), and a launch a call of the
launcher. Those functions too raise an exception at whatever is not ordinary.
"""
