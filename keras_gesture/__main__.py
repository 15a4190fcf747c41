import sys

from keras_gesture.cli import main

sys.exit(main())
