"""The parts that the detection ops are made from. None of them lowers an op."""
