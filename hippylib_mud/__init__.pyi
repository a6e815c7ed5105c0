from .arrays.spectrum import Predictability as Predictability
