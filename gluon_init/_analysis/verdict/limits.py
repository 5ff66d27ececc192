"""Where a sound start ends. These were set on the tuning nets of ``benchmarks/verdict.py``."""

# The first loss, above that of a uniform guess, from which no learning rate recovers.
HOPELESS_LOSS = 5e3
# The same where the features should be of ordinary size, so that the excess is an accident.
EXCESSIVE_LOSS = 50
# A variance within this factor of 1 is of ordinary size.
ORDINARY = 30

# How many times more the output responds to noise than to an equally large change of the input.
CHAOS = 200
CHAOS_OVER_TIME = 30  # one set of recurrent weights must serve every step
CHAOS_OVER_SPACE = 500  # a convolution's gradient is a mean over positions; MobileNet reaches 270
CHAOS_WITH_SKIPS = 1e5  # skips carry an orderly signal; a sound ResNet-152 reaches 3e3
CHAOS_IF_SATURATED = 5
# The share of a layer's units, or of the attention, from which they count as stuck.
STUCK_SHARE = 0.7

# The signal variance at the last layer that even Adam's steps cannot rebuild.
LOST_SIGNAL = 1e-11
# The signal's share of the last layer's input, under which all samples look alike. The more layers
# must change together to part them, the more is needed: the first figure holds up to 5 layers in a
# row, and grows with the square of their number up to the second.
LOST_SHARE, LOST_SHARE_AT_MOST, FEW_LAYERS = 1e-6, 1e-3, 5
# The same for the positions in a sequence. A sound 24-layer BERT keeps 0.03.
LOST_POSITIONS = 0.012
# The share of a recurrent layer's signal that is left in the steps that are read.
FORGOTTEN = 3e-3
# In a ReLU stack of this depth, this share of dead units shows that the samples are closing in.
DYING_DEPTH, DYING_SHARE = 25, 0.4

# These decide no verdict. They choose the layer that a message names, and when to caution.
FAINT, LOUD = 3e-5, 5e4
