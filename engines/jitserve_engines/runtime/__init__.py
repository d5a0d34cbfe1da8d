"""Engines, their back ends and the devices that they run on."""
