from glob import glob

from setuptools import Extension, setup

# The extension holds its own, hidden copy of the C library, so a wheel needs nothing but libc.
setup(
    ext_modules=[
        Extension(
            "rankscope._native",
            sources=["python/native.c", *sorted(glob("*.c"))],
            depends=glob("*.h"),
            include_dirs=["."],
            define_macros=[("_GNU_SOURCE", "1"), ("RS_API", "")],
            extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-pthread"],
            extra_link_args=["-pthread"],
        )
    ]
)
