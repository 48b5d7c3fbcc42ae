from .builder import OpBuilder

ALL_OPS = {name: OpBuilder(name) for name in ("tiny", "utils")}
