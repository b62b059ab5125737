"""Computes an operand once, in a kernel of its own, where many blocks would each compute it.

This is loop-invariant code motion, with the grid as the outer loops. In a product, `BF16(A(i, s))`
is the same for every j, and the tensor cores wait while each block makes it again. So the launch
becomes two, which share a workspace:

    for i, j                                 for i, s:  W[i, s] = BF16(A(i, s))
      for s                          ->      for i, j
        acc = MMA(BF16(A(i, s)), ...           for s:   acc = MMA(W[i, s], ...

Whether that pays depends on the sizes, so each launch decides.
"""
