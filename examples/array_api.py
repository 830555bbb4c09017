"""SciPy and scikit-learn compute on Treadle's arrays, through their support for the Array API.

It needs both installed. TREADLE_DEVICE=webgpu runs it there.
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # read when SciPy is imported

import numpy as np
import sklearn
from scipy import integrate, special, stats
from sklearn import metrics, preprocessing

import treadle as td

sklearn.set_config(array_api_dispatch=True)

CALLS = {
    "scipy.special.softmax": lambda x: special.softmax(x, axis=1),
    "scipy.special.logsumexp": lambda x: special.logsumexp(x, axis=0),
    "scipy.stats.zscore": stats.zscore,
    "scipy.stats.skew": stats.skew,
    "scipy.integrate.trapezoid": integrate.trapezoid,
    "sklearn MinMaxScaler": lambda x: preprocessing.MinMaxScaler().fit_transform(x),
    "sklearn normalize": preprocessing.normalize,
    "sklearn cosine_similarity": metrics.pairwise.cosine_similarity,
}


def main():
    host = np.random.default_rng(0).standard_normal((200, 16), np.float32)
    x = td.asarray(host)
    for name, call in CALLS.items():
        result = call(x)
        assert result.device == x.device
        np.testing.assert_allclose(result.numpy(), call(host), rtol=1e-4, atol=1e-5)
        print(f"{name:28}{result!r}")


if __name__ == "__main__":
    main()
