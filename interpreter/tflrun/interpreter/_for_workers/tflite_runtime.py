from tflrun.interpreter import install

install()  # which puts a package in this module's place
