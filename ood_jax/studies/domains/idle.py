"""Settings under which a method would run without what sets it apart."""

from ood_jax import algorithms as alg


def why_idle(learner: alg.Learner, n_envs: int, is_linear: bool, has_one_row: bool) -> str | None:
    """Why a row of the table would hold none of the method's penalty, if it would not.

    Args:
        learner: The method.
        n_envs: The environments in a batch.
        is_linear: Whether the model is one dense layer.
        has_one_row: Whether a batch has one row of each environment.
    """
    if learner.compares_environments and n_envs < 2:
        return "it compares environments, so it needs at least two"
    # A subclass may add a term that does act, so only the built-in classes are judged.
    kind = type(learner)
    is_bottleneck = kind in (alg.IBERM, alg.IBIRM) and getattr(learner, "on", "") == "features"
    is_split = kind in (alg.IRMv1, alg.IBIRM) and getattr(learner, "form", "") == "split"
    if is_linear and (is_bottleneck or kind in (alg.CORAL, alg.MMD, alg.DANN)):
        return "it penalises learnt features, and a linear model has none"
    if has_one_row and (is_bottleneck or is_split or kind is alg.Fishr):
        return "its penalty needs a batch_size of at least 2"
    return None
