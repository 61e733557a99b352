"""The moves of a mixture's sampler: independent jumps, and Hamiltonian trajectories.

Both use an atlas q, a mixture of multivariate t "charts" that approximates the posterior p. q is summed over
relabellings of the model's components, so that it is symmetric, as p is.

A jump proposes a draw from q, which may lean to the far side of a single chart. A trajectory first draws a
chart c and a labelling, each with probability r = q_c(x) / q(x), and then moves in that chart's metric.
Accepting by the ratio of p r keeps it exact.
"""

import numpy as np

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, ceil, cos, exp, fmax, fmin, log, sin, sqrt
from libc.string cimport memcpy, memset
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_standard_exponential, random_standard_gamma, random_standard_normal, random_standard_normal_fill,
    random_standard_uniform,
)

from estimix._core.mcmc.log_posterior cimport LogPosterior

cdef double SHORTEST = 1.1, LONGEST = 2.1  # durations: after pi / 2 a normal target has forgotten its start
cdef double WANTED_ACCEPTANCE = 0.8
cdef double STEP_SPREAD = 0.5  # of the log of the step length
cdef double DIVERGED = 500  # an error in energy
cdef double MOST_STEPS = 100


cdef class Charts:
    """An atlas in the form that the moves read. It never changes, so threads may share it.

    `factors` are the lower Cholesky factors of the charts' scale matrices. Labelling l of a point x, with a
    zero appended, is x[sources[l]] - x[bases[l]].
    """

    def __init__(self, weights, centres, factors, double df, sources, bases):
        self.count, self.size = centres.shape
        self.labellings = len(sources)
        if not (factors.shape == (len(weights), self.size, self.size) and len(weights) == self.count
                and sources.shape == bases.shape == (self.labellings, self.size)):
            raise ValueError("The arrays' shapes disagree.")
        self.df, self.centres, self.sources, self.bases = df, centres, sources, bases
        self.log_weights = np.log(weights / weights.sum())
        self.heights = self.log_weights - np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        self.columns = np.ascontiguousarray(factors.swapaxes(1, 2))
        self.inverse_columns = np.linalg.inv(self.columns)

    cdef void relabel(self, Py_ssize_t labelling, const double* point, double* out) noexcept nogil:
        cdef Py_ssize_t a
        for a in range(self.size):
            out[a] = point[self.sources[labelling, a]] - point[self.bases[labelling, a]]

    cdef double whiten(self, Py_ssize_t chart, const double* point, double* out) noexcept nogil:
        """A point in a chart's coordinates. Returns its squared length there."""
        cdef Py_ssize_t a, b
        cdef const double* column
        cdef double gap, squares = 0
        for a in range(self.size):
            out[a] = 0
        for a in range(self.size):
            column, gap = &self.inverse_columns[chart, a, 0], point[a] - self.centres[chart, a]
            for b in range(a, self.size):
                out[b] += column[b] * gap
            squares += out[a] * out[a]
        return squares

    cdef void locate(self, Py_ssize_t chart, const double* whitened, double stretch,
                     double* out) noexcept nogil:
        """The point at `stretch` times these coordinates of a chart."""
        cdef Py_ssize_t a, b
        cdef const double* column
        cdef double length
        memcpy(out, &self.centres[chart, 0], self.size * sizeof(double))
        for a in range(self.size):
            column, length = &self.columns[chart, a, 0], stretch * whitened[a]
            for b in range(a, self.size):
                out[b] += column[b] * length

    cdef double cover(self, const double* point, double* terms, double* scratch) noexcept nogil:
        """log q, and its `terms`. `scratch` holds two points."""
        cdef Py_ssize_t labelling, chart, at = 0
        cdef double top = -INFINITY, total = 0, squares
        for labelling in range(self.labellings):
            self.relabel(labelling, point, scratch)
            for chart in range(self.count):
                squares = self.whiten(chart, scratch, scratch + self.size)
                terms[at] = self.heights[chart] - 0.5 * (self.df + self.size) * log(1 + squares / self.df)
                top = fmax(top, terms[at])
                at += 1
        if at == 1:
            return top
        for at in range(self.labellings * self.count):
            total += exp(terms[at] - top)
        return top + log(total)

    cdef double kick(self, Py_ssize_t chart, const double* gradient, const double* position, double* momentum,
                     double length) noexcept nogil:
        """Adds the force that the chart's own normal density lacks. Returns the kinetic energy."""
        cdef Py_ssize_t a, b, size = self.size
        cdef const double* column
        cdef double force, squares = 0
        for a in range(size):
            column, force = &self.columns[chart, a, 0], position[a]
            for b in range(a, size):
                force += column[b] * gradient[b]
            momentum[a] += length * force
            squares += momentum[a] * momentum[a]
        return 0.5 * squares

    def nearest(self, const double[:, ::1] points):
        """The chart that is highest at each point, under any labelling."""
        cdef double[:, ::1] padded = np.pad(points, [(0, 0), (0, 1)])
        cdef double[::1] scratch = np.empty(2 * self.size)
        cdef double[:, ::1] terms = np.empty((points.shape[0], self.labellings * self.count))
        cdef Py_ssize_t i
        if points.shape[1] != self.size:
            raise ValueError(f"A point must have {self.size} entries, not {points.shape[1]}.")
        with nogil:
            for i in range(points.shape[0]):
                self.cover(&padded[i, 0], &terms[i, 0], &scratch[0])
        return np.argmax(terms, axis=1) % self.count


cdef class Mover:
    """One chain's state. Call use() before run().

    `steps` holds each chart's step length, and `tuned` how often that was adjusted. They and the counts of
    moves and of evaluations start afresh at each use(). `reach` adds to the longest duration.
    """

    def __init__(self, LogPosterior density not None, bit_generator, start):
        self.density, self.bit_generator = density, bit_generator
        self.rng = <bitgen_t*> PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
        self.here.value = density.value(start)
        points = np.zeros((4, density.size + 1))
        points[0, :density.size] = start
        self.points, self.scratch = points, np.empty(4 * density.size)
        self.here.point, self.here.gradient = &self.points[0, 0], &self.points[1, 0]
        self.trial.point, self.trial.gradient = &self.points[2, 0], &self.points[3, 0]

    def use(self, Charts charts not None, steps):
        if charts.size != self.density.size or len(steps) != charts.count:
            raise ValueError("The atlas does not fit the density or the steps.")
        self.charts, self.steps, self.tuned = charts, np.array(steps), np.zeros(charts.count)
        self.terms = np.empty((2, charts.labellings * charts.count))
        self.here.terms, self.trial.terms = &self.terms[0, 0], &self.terms[1, 0]
        self.cover(&self.here)
        self.jumps = self.jumps_taken = self.trajectories = self.trajectories_taken = self.gradients = 0

    def run(self, Py_ssize_t sweeps, Py_ssize_t jumps, double chance, double correlation, bint tuning):
        """A sweep is some jumps and, with this chance, a trajectory. Returns each one's point and log p.

        `correlation` is that between the two ends of a jump, which must be 0 unless q is a single t.
        """
        cdef Py_ssize_t sweep, size = self.density.size
        if self.charts is None:
            raise ValueError("There is no atlas in use.")
        if correlation and self.charts.count * self.charts.labellings > 1:
            raise ValueError("Correlated jumps need a single chart and labelling.")
        points, values = np.empty((sweeps, size + self.others)), np.empty(sweeps)
        cdef double[:, ::1] rows = points
        cdef double[::1] heights = values
        with self.bit_generator.lock, nogil:
            for sweep in range(sweeps):
                for _ in range(jumps):
                    self.jump(correlation)
                if random_standard_uniform(self.rng) < chance:
                    self.trajectory(tuning)
                self.move_others(&rows[sweep, 0] + size)
                memcpy(&rows[sweep, 0], self.here.point, size * sizeof(double))
                heights[sweep] = self.here.value
        return points, values

    cdef int move_others(self, double* out) except -1 nogil:
        """Ends a sweep, for a mover with `others`: parameters that the density is conditional on."""
        return 0

    cdef void cover(self, State* state) noexcept nogil:
        state.cover = self.charts.cover(state.point, state.terms, &self.scratch[0])

    cdef Py_ssize_t choose(self, const double* logs, Py_ssize_t count, double log_total) noexcept nogil:
        cdef double left = random_standard_uniform(self.rng)
        cdef Py_ssize_t at
        for at in range(count - 1):
            left -= exp(logs[at] - log_total)
            if left < 0:
                return at
        return count - 1

    cdef bint accept(self, double log_ratio) noexcept nogil:
        if not log_ratio > -random_standard_exponential(self.rng):
            return False
        self.here, self.trial = self.trial, self.here
        return True

    cdef int jump(self, double correlation) except -1 nogil:
        cdef Py_ssize_t chart = self.choose(&self.charts.log_weights[0], self.charts.count, 0)
        cdef double half_df = 0.5 * self.charts.df
        cdef double stretch = sqrt(half_df / random_standard_gamma(self.rng, half_df))
        random_standard_normal_fill(self.rng, self.density.size, &self.scratch[0])
        if correlation:
            self.correlate(&self.scratch[0], correlation)
        self.charts.locate(chart, &self.scratch[0], stretch, self.trial.point)
        self.trial.value, self.trial.has_gradient = self.density.evaluate(self.trial.point, NULL), False
        self.cover(&self.trial)
        self.jumps += 1
        self.jumps_taken += self.accept(
            (self.trial.value - self.here.value) - (self.trial.cover - self.here.cover))
        return 0

    cdef void correlate(self, double* normals, double correlation) noexcept nogil:
        """A t is a normal times a stretch. This draws the state's own normal, and mixes it into `normals`.

        That step is reversible under q, as an independent draw is, so the acceptance ratio stays the same.
        """
        cdef Py_ssize_t a, size = self.density.size
        cdef double* position = &self.scratch[size]
        cdef double df = self.charts.df, squares = self.charts.whiten(0, self.here.point, position)
        cdef double shrink = sqrt(2 * random_standard_gamma(self.rng, 0.5 * (df + size)) / (df + squares))
        cdef double fresh = sqrt(1 - correlation * correlation)
        for a in range(size):
            normals[a] = correlation * shrink * position[a] + fresh * normals[a]

    cdef int trajectory(self, bint tuning) except -1 nogil:
        """The step's length is random, and shorter where forces are strong, as in the neck of a funnel.

        Its density therefore differs between the two ends, and enters the ratio.
        """
        cdef Py_ssize_t chart = self.enter_chart()
        cdef double stiffness = self.stiffness(chart, &self.here), score = random_standard_normal(self.rng)
        cdef double longest = self.steps[chart] * exp(STEP_SPREAD * score - stiffness)
        cdef double spread = LONGEST - SHORTEST + self.reach
        cdef double duration = SHORTEST + spread * random_standard_uniform(self.rng)
        cdef double count = fmin(ceil(duration / longest), MOST_STEPS), score_back
        cdef double gain = self.integrate(chart, <Py_ssize_t>count, fmin(longest, duration / count))
        if tuning:
            self.tuned[chart] += 1
            self.steps[chart] = fmin(LONGEST, self.steps[chart] * exp(
                (exp(fmin(gain, 0)) - WANTED_ACCEPTANCE) * 2 / (3 + self.tuned[chart]) ** 0.7))
        self.trajectories += 1
        if gain > -INFINITY:
            self.cover(&self.trial)
            score_back = score + (self.stiffness(chart, &self.trial) - stiffness) / STEP_SPREAD
            gain += 0.5 * (score * score - score_back * score_back)
            gain += (self.trial.terms[chart] - self.trial.cover) - (self.here.terms[chart] - self.here.cover)
            self.trajectories_taken += self.accept(gain)
        return 0

    cdef double stiffness(self, Py_ssize_t chart, const State* state) noexcept nogil:
        """The log of how many times stronger than usual the force is, or 0."""
        cdef Py_ssize_t size = self.density.size
        cdef double* position = &self.scratch[0]
        cdef double* force = position + size
        memset(force, 0, size * sizeof(double))
        self.charts.whiten(chart, state.point, position)
        cdef double squares = 2 * self.charts.kick(chart, state.gradient, position, force, 1)
        return 0.5 * log(fmin(fmax(1, squares / (size + 4)), 1e8))

    cdef Py_ssize_t enter_chart(self) except -1 nogil:
        """Draws a chart and a labelling, and gives the state that labelling and its gradient."""
        cdef Py_ssize_t count = self.charts.count
        cdef Py_ssize_t term = self.choose(self.here.terms, self.charts.labellings * count, self.here.cover)
        if term >= count:
            self.charts.relabel(term // count, self.here.point, self.trial.point)
            self.here.point, self.trial.point = self.trial.point, self.here.point
            self.cover(&self.here)
            self.here.has_gradient = False
        if not self.here.has_gradient:
            self.density.evaluate(self.here.point, self.here.gradient)
            self.here.has_gradient = True
            self.gradients += 1
        return term % count

    cdef double integrate(self, Py_ssize_t chart, Py_ssize_t count, double step) except? -1 nogil:
        """Moves `trial` along a trajectory from `here`. Returns the fall in energy: minus infinity if lost.

        The motion under the chart's own normal density is a rotation, and is made exactly. Only the rest of
        the force is applied in kicks, so a nearly normal posterior takes one or two steps.
        """
        cdef Py_ssize_t a, size = self.density.size
        cdef double* position = &self.scratch[2 * size]
        cdef double* momentum = position + size
        cdef double cosine = cos(step), sine = sin(step), energy = -self.here.value, gain = 0, turned
        self.charts.whiten(chart, self.here.point, position)
        random_standard_normal_fill(self.rng, size, momentum)
        for a in range(size):
            energy += 0.5 * momentum[a] * momentum[a]
        self.charts.kick(chart, self.here.gradient, position, momentum, 0.5 * step)
        while count > 0:
            count -= 1
            for a in range(size):
                turned = cosine * position[a] + sine * momentum[a]
                momentum[a] = cosine * momentum[a] - sine * position[a]
                position[a] = turned
            self.charts.locate(chart, position, 1, self.trial.point)
            self.trial.value = self.density.evaluate(self.trial.point, self.trial.gradient)
            self.gradients += 1
            if not self.trial.value + energy > -DIVERGED:
                return -INFINITY
            gain = energy + self.trial.value - self.charts.kick(
                chart, self.trial.gradient, position, momentum, step if count else 0.5 * step)
        self.trial.has_gradient = True
        return gain if gain > -DIVERGED else -INFINITY
