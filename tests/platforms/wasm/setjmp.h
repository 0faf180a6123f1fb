/* cmocka's users include this, which WASI lacks. The stand-in for cmocka needs none of it. */
