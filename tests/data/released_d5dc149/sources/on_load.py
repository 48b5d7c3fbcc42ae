import os

os.environ["OWN_IS_LOADED"] = "yes"
