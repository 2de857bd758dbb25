"""The formulas of the ResourceApply* ops. Inputs have the order of the op's definition."""

from tfbridge.bridge.graph.terms import Term
from tfbridge.bridge.normalize.writes.formulas import formula

_GRAD = ("grad",)


@formula("ResourceApplyGradientDescent", dense=_GRAD)
def gradient_descent(var: Term, lr: Term, grad: Term) -> Term:
    return var - grad * lr


@formula("ResourceApplyMomentum", dense=_GRAD)
def momentum(var: Term, accum: Term, lr: Term, grad: Term, decay: Term, *, use_nesterov: bool) -> list[Term]:
    accum = accum * decay + grad
    return [var - (grad * lr + accum * decay * lr if use_nesterov else accum * lr), accum]


@formula("ResourceApplyKerasMomentum", dense=_GRAD)
def keras_momentum(
    var: Term, accum: Term, lr: Term, grad: Term, decay: Term, *, use_nesterov: bool
) -> list[Term]:
    accum = accum * decay - grad * lr
    return [var + (accum * decay - grad * lr if use_nesterov else accum), accum]


def _moved(average: Term, sample: Term, decay: Term) -> Term:
    return average + (sample - average) * (1 - decay)


@formula("ResourceApplyAdam", dense=_GRAD)
def adam(
    var: Term,
    m: Term,
    v: Term,
    power1: Term,
    power2: Term,
    lr: Term,
    beta1: Term,
    beta2: Term,
    epsilon: Term,
    grad: Term,
    *,
    use_nesterov: bool,
) -> list[Term]:
    m, v = _moved(m, grad, beta1), _moved(v, grad * grad, beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return [var - direction * (lr * (1 - power2).sqrt() / (1 - power1)) / (v.sqrt() + epsilon), m, v]


@formula("ResourceApplyAdamWithAmsgrad", dense=_GRAD)
def amsgrad(
    var: Term,
    m: Term,
    v: Term,
    peak: Term,
    power1: Term,
    power2: Term,
    lr: Term,
    beta1: Term,
    beta2: Term,
    epsilon: Term,
    grad: Term,
) -> list[Term]:
    m, v = _moved(m, grad, beta1), _moved(v, grad * grad, beta2)
    peak = peak.apply("Maximum", v)
    return [var - m * (lr * (1 - power2).sqrt() / (1 - power1)) / (peak.sqrt() + epsilon), m, v, peak]


@formula("ResourceApplyAdaMax", dense=_GRAD)
def adamax(
    var: Term, m: Term, v: Term, power: Term, lr: Term, beta1: Term, beta2: Term, epsilon: Term, grad: Term
) -> list[Term]:
    m, v = _moved(m, grad, beta1), (beta2 * v).apply("Maximum", abs(grad))
    return [var - lr / (1 - power) * (m / (v + epsilon)), m, v]


@formula("ResourceApplyAdagrad", dense=_GRAD)
def adagrad(var: Term, accum: Term, lr: Term, grad: Term, *, update_slots: bool) -> list[Term]:
    accum = accum + grad * grad if update_slots else accum
    return [var - grad * lr * accum.rsqrt(), accum]


@formula("ResourceApplyAdagradV2", dense=_GRAD)
def adagrad_v2(
    var: Term, accum: Term, lr: Term, epsilon: Term, grad: Term, *, update_slots: bool
) -> list[Term]:
    accum = accum + grad * grad if update_slots else accum
    return [var - grad * lr / (accum.sqrt() + epsilon), accum]


@formula("ResourceApplyAdadelta", dense=_GRAD)
def adadelta(
    var: Term, accum: Term, steps: Term, lr: Term, rho: Term, epsilon: Term, grad: Term
) -> list[Term]:
    accum = accum * rho + grad * grad * (1 - rho)
    step = (steps + epsilon).sqrt() * (accum + epsilon).rsqrt() * grad
    return [var - step * lr, accum, steps * rho + step * step * (1 - rho)]


@formula("ResourceApplyRMSProp", dense=_GRAD)
def rms_prop(
    var: Term, ms: Term, mom: Term, lr: Term, rho: Term, decay: Term, epsilon: Term, grad: Term
) -> list[Term]:
    ms = _moved(ms, grad * grad, rho)
    mom = mom * decay + grad * lr / (ms + epsilon).sqrt()
    return [var - mom, ms, mom]


@formula("ResourceApplyCenteredRMSProp", dense=_GRAD)
def centered_rms_prop(
    var: Term, mg: Term, ms: Term, mom: Term, lr: Term, rho: Term, decay: Term, epsilon: Term, grad: Term
) -> list[Term]:
    mg, ms = _moved(mg, grad, rho), _moved(ms, grad * grad, rho)
    mom = mom * decay + grad * lr / (ms - mg * mg + epsilon).sqrt()
    return [var - mom, mg, ms, mom]


@formula("ResourceApplyAddSign", "ResourceApplyPowerSign", dense=_GRAD)
def sign_agreement(
    var: Term, m: Term, lr: Term, base: Term, sign_decay: Term, beta: Term, grad: Term, *, op: str
) -> list[Term]:
    m = m * beta + grad * (1 - beta)
    agreement = sign_decay * grad.sign() * m.sign()
    scale = base + agreement if op == "ResourceApplyAddSign" else (base * agreement).apply("Exp")
    return [var - lr * scale * grad, m]


def _shrunk(x: Term, by: Term) -> Term:
    return x.sign() * (abs(x) - by).apply("Maximum", 0)


def _proximal(var: Term, rate: Term, l1: Term, l2: Term, grad: Term) -> Term:
    moved = var - grad * rate
    return var.speller.select(l1 > 0, _shrunk(moved, rate * l1), moved) / (l2 * rate + 1)


@formula("ResourceApplyProximalGradientDescent", dense=_GRAD)
def proximal_gradient_descent(var: Term, lr: Term, l1: Term, l2: Term, grad: Term) -> Term:
    return _proximal(var, lr, l1, l2, grad)


def _require_not_negative(**scalars: Term) -> None:
    for name, scalar in scalars.items():
        scalar.speller.require(scalar >= 0, f"{name} cannot be negative")


@formula("ResourceApplyProximalAdagrad", dense=_GRAD)
def proximal_adagrad(var: Term, accum: Term, lr: Term, l1: Term, l2: Term, grad: Term) -> list[Term]:
    var.speller.require(lr > 0, "lr must be positive")
    _require_not_negative(l1=l1, l2=l2)
    accum = accum + grad * grad
    return [_proximal(var, lr * accum.rsqrt(), l1, l2, grad), accum]


@formula("ResourceApplyAdagradDA", dense=_GRAD)
def adagrad_dual_averaging(
    var: Term, total: Term, squares: Term, grad: Term, lr: Term, l1: Term, l2: Term, step: Term
) -> list[Term]:
    total, squares, step = total + grad, squares + grad * grad, var.speller.cast(step, var.enum)
    kept = var.speller.select(l1 > 0, _shrunk(total, step * l1), total)
    return [-lr * kept / (l2 * step * lr + squares.sqrt()), total, squares]


@formula("ResourceApplyFtrlV2", dense=_GRAD)
def ftrl_v2(
    var: Term,
    accum: Term,
    linear: Term,
    grad: Term,
    lr: Term,
    l1: Term,
    l2: Term,
    shrinkage: Term | None,
    power: Term,
    *,
    multiply_linear_by_lr: bool,
) -> list[Term]:
    s, pull = var.speller, grad
    s.require(lr >= 0 if multiply_linear_by_lr else lr > 0, "lr must be positive")
    s.require(-power >= 0, "lr_power cannot be positive")
    _require_not_negative(l1=l1, l2=l2)
    if shrinkage is not None:
        _require_not_negative(l2_shrinkage=shrinkage)
        pull = grad + shrinkage * 2 * var
    grown = accum + grad * grad
    old, new = accum**-power, grown**-power
    if multiply_linear_by_lr:
        linear, l1, quadratic = linear + (pull * lr - (new - old) * var), l1 * lr, new + l2 * 2 * lr
    else:
        linear, quadratic = linear + (pull - (new - old) / lr * var), new / lr + l2 * 2
    return [s.select(abs(linear) > l1, (l1 * linear.sign() - linear) / quadratic, var.like(0)), grown, linear]


@formula("ResourceApplyFtrl", dense=_GRAD)
def ftrl(
    var: Term,
    accum: Term,
    linear: Term,
    grad: Term,
    lr: Term,
    l1: Term,
    l2: Term,
    power: Term,
    *,
    multiply_linear_by_lr: bool,
) -> list[Term]:
    return ftrl_v2(
        var, accum, linear, grad, lr, l1, l2, None, power, multiply_linear_by_lr=multiply_linear_by_lr
    )
