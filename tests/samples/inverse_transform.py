from samples import Samples


class KthSamples(Samples):
    names = ("kth",)
    null_trials = 150
    # Its p-value is a bound from Markov's inequality, which is mostly 1.
    share_below_one = 0.01


class InverseTransformSamples(KthSamples, Samples):
    names = ("kth-its",)
    # One lap of the key is all that counts, and this sampling leaves less in each token.
    overwhelming_log10_p = -40
