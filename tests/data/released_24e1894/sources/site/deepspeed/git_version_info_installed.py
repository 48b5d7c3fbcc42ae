version = "0.20.3"
