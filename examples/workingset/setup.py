from setuptools import setup

setup(bpf_objects=["workingset/touch.bpf.c"])
