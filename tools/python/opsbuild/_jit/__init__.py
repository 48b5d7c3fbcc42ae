"""Everything that is specific to torch.utils.cpp_extension: capturing its calls, and serving them."""
