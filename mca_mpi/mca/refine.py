def is_due(iteration, settings):
    return False


def refine(*a): ...
