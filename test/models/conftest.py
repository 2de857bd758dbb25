import importlib.util

# A machine that only runs bundles has no TensorFlow.
collect_ignore_glob = [] if importlib.util.find_spec("tensorflow") else ["*.py"]
