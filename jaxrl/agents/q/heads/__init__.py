"""The heads, by name. A new one is a subclass of `head.Head` in a file here, and a line below."""

from typing import Any

from jaxrl.registry import Registry

HEADS = Registry[Any](
    "--head",
    {
        "scalar": "jaxrl.agents.q.heads.scalar:Scalar",
        "categorical": "jaxrl.agents.q.heads.categorical:Categorical",
        "quantile": "jaxrl.agents.q.heads.quantile:Quantile",
        "iqn": "jaxrl.agents.q.heads.iqn:ImplicitQuantile",
        "hl-gauss": "jaxrl.agents.q.heads.hl_gauss:HlGauss",
    },
)
