"""Rollouts of several actions from the states that a network visits.

Streams follow the network and supply start states. A group has a branch for each of a few actions,
which then follow the network on common random numbers. Branches that reach one record are merged,
since the rest of their returns is equal. A group stays in progress between calls, so that the tiles
are always full.
"""

cdef enum:
    MAX_BRANCH_BLOCKS = 8
    MAX_LIVE_BRANCHES = 3 * TILE  # of a block, which also bounds its groups
    TERMINATED_OWNER = BRANCHES
    QUANTILES = 1024
    MIN_RANDOM_RESTART_PERIOD = 16
    SEGMENT_STEPS = 1000  # of a stream that count as an episode, for the average reward

# By stream, for each step. Half never explore, since a long cycle ends at the first random action.
cdef double[4] EXPLORATION_PROBABILITIES = [0, 0, 0.01, 0.1]
cdef double MIN_ACCEPTANCE = 0.1  # the probability that a state with a clear best action is sampled
cdef double RESTART_RATE = 3  # a stream restarts at tick t with probability RESTART_RATE / t
cdef double FORGETTING_RATE = 16  # likewise, the share of the reward rate that is forgotten

cdef double[QUANTILES] gumbel_quantiles = [
    -log(-log((rank + 0.5) / QUANTILES)) for rank in range(QUANTILES)
]

MAX_BLOCK_COUNT = MAX_BRANCH_BLOCKS
TICK_STEPS = TILE + MAX_LIVE_BRANCHES  # of a block, at most
BLOCK_RECORDS = TILE + (BRANCHES + 1) * MAX_LIVE_BRANCHES

cdef struct Group:
    double* records  # of each branch, and then of the start
    uint64_t key
    Py_ssize_t step_count, horizon
    double weight, discount
    int branch_count
    int owners[BRANCHES]  # the branch that takes each one's steps, or TERMINATED_OWNER
    Py_ssize_t ages[BRANCHES]
    int32_t first_actions[BRANCHES]
    int32_t next_actions[BRANCHES]
    double logits[BRANCHES]
    double returns[BRANCHES]
    double level  # the first branch's reward above the long-run rate, in the second half
    double level_magnitude  # the sum of the magnitudes of its terms
    double tails[BRANCHES]  # the part of the returns from the second half of the horizon


cdef inline double get_exploration(Py_ssize_t lane) noexcept nogil:
    return EXPLORATION_PROBABILITIES[lane * 4 // TILE]


@cython.final
cdef class BranchBlock:
    """The streams and groups of one task."""

    cdef StreamBlock streams
    cdef Tile tile
    cdef RowBuffer samples
    cdef Group[MAX_LIVE_BRANCHES] groups  # those in progress come first
    cdef double[:, ::1] records
    cdef double[:, ::1] tail_moments
    cdef Py_ssize_t group_count, live_count, tick, next_lane
    cdef WordCursor cursor
    cdef EpisodeTotals totals
    cdef double[TILE] episode_returns  # of the streams, so far
    cdef double recent_reward, recent_duration  # decaying sums over the greedy streams
    cdef Py_ssize_t group_steps, cut_steps  # of all finished groups; of those cut by the horizon
    cdef Py_ssize_t terminated_count, terminated_steps  # of the greedy streams
    cdef double level_sum, level_magnitude  # of the latter

    def __cinit__(self, RecordSimulator simulator not None, NetworkActor actor, uint64_t key):
        self.streams = StreamBlock(simulator, actor, TILE)
        self.tile = Tile(simulator, actor)
        self.samples = RowBuffer(SAMPLE_STATE + simulator.field_count)
        self.records = np.zeros((MAX_LIVE_BRANCHES, (BRANCHES + 1) * simulator.record_size))
        self.tail_moments = np.zeros((3, simulator.action_count + 1))
        self.cursor.key = key
        for index in range(MAX_LIVE_BRANCHES):
            self.groups[index].records = &self.records[index, 0]


@cython.final
cdef class BranchSampler(TaskOwner):
    """Samples the advantages of actions for `compute_policy_gradient`.

    The rewards of a rollout have full weight for half of `horizon`, and then fade linearly. If
    `gamma` is None the objective is the average reward: an episode's end restarts a branch, and
    each unit of duration costs the streams' recent reward rate. With no `time_limit`, `max_steps`
    truncates only the streams.
    """

    cdef RecordSimulator simulator
    cdef NetworkActor actor
    cdef object side_task
    cdef list blocks
    cdef void* block_pointers[MAX_BRANCH_BLOCKS]
    cdef Py_ssize_t max_steps, tick_count
    cdef bint is_average, has_time_limit
    cdef double gamma
    cdef public Py_ssize_t horizon
    cdef public double challenge_probability, randomness

    def __cinit__(
        self,
        RecordSimulator simulator not None,
        Network network not None,
        Py_ssize_t block_count,
        time_limit,
        Py_ssize_t max_steps,
        gamma,
        uint64_t key,
        ThreadPool thread_pool,
    ):
        if not 1 <= block_count <= MAX_BRANCH_BLOCKS:
            raise ValueError(f"block_count must be from 1 to {MAX_BLOCK_COUNT}, got {block_count}")
        self.simulator = simulator
        self.actor = NetworkActor(network)
        self.has_time_limit = time_limit is not None
        self.max_steps = time_limit or max_steps
        self.is_average = gamma is None
        self.gamma = 1 if gamma is None else gamma
        self.thread_pool = thread_pool
        self.horizon = 1
        self.blocks = []
        for index in range(block_count):
            self.blocks.append(BranchBlock(simulator, self.actor, compute_word(key, index)))
            self.block_pointers[index] = <void*>self.blocks[index]

    @property
    def totals(self):
        """The episodes and reward of the streams, with the steps of the branches too."""
        cdef EpisodeTotals totals = EpisodeTotals(0, 0, 0, 0)
        cdef BranchBlock block
        for block in self.blocks:
            add_totals(&totals, block.totals)
        return totals

    @property
    def mean_length(self):
        """The mean length of the greedy episodes that have terminated, or 0 if there are none."""
        cdef BranchBlock block
        cdef double count = 0, steps = 0
        for block in self.blocks:
            count += block.terminated_count
            steps += block.terminated_steps
        return steps / (count or 1)

    def pop_statistics(self):
        """Return and clear the evidence for a change of `horizon`.

        First is the share of the groups' steps in groups that reached the horizon. Second is how
        consistently their late rewards are on one side of the long-run rate, from 0 to 1. Third are
        the sums of the tails' gradients, of their squares, and of the whole gradients' magnitudes,
        for each action's logit and then for the scale of the logits.
        """
        cdef BranchBlock block
        cdef double cut_steps = 0, group_steps = 0, level_sum = 0, level_magnitude = 0
        moments = np.zeros((3, self.simulator.action_count + 1))
        for block in self.blocks:
            cut_steps += block.cut_steps
            group_steps += block.group_steps
            moments += block.tail_moments.base
            level_sum += block.level_sum
            level_magnitude += block.level_magnitude
            block.cut_steps = block.group_steps = 0
            block.level_sum = block.level_magnitude = 0
            block.tail_moments[:] = 0
        return cut_steps / max(group_steps, 1.0), fabs(level_sum) / (level_magnitude or 1), moments

    def sample(self, Py_ssize_t tick_count, side_task):
        """Step each stream and branch `tick_count` times. Return the samples of finished groups.

        One of the threads calls `side_task()` meanwhile, which must not edit the network.
        """
        self.begin()
        self.tick_count = tick_count
        self.side_task = side_task
        try:
            self.run_tasks(1 + len(self.blocks))
        finally:
            self.side_task = None
        samples = pop_rows([(<BranchBlock>block).samples for block in self.blocks])
        self.running = False
        return samples

    cdef int run_task(self, Py_ssize_t task_index) except -1 nogil:
        cdef InterruptPoller poller = start_poller(&self.stopped)
        if task_index == 0:
            with gil:
                self.side_task()
            return 0
        cdef void* block = self.block_pointers[task_index - 1]
        for _ in range(self.tick_count):
            self.step_streams(<BranchBlock>block, (<BranchBlock>block).streams)
            self.step_groups(<BranchBlock>block)
            self.select_branch_actions(<BranchBlock>block)
            poll_interrupt(&poller, TILE)
        return 0

    cdef int step_streams(self, BranchBlock block, StreamBlock streams) except -1 nogil:
        """Start groups from the streams' states, and step the streams.

        Random restarts spread the streams over the steps of an episode, and recall them from where
        an earlier policy led. With a discount, half of them also restart at its rate. With
        `randomness`, those that explore take more random actions, and a quarter restart often.
        """
        cdef Stream* stream
        cdef Outcome outcome
        cdef Group choice
        cdef Py_ssize_t lane
        cdef int32_t action
        cdef double probability, draw
        cdef Py_ssize_t challenger
        block.tick += 1
        cdef double[2] restart_probabilities = [RESTART_RATE / block.tick, 1 - self.gamma]
        restart_probabilities[1] += restart_probabilities[0]
        for lane in range(TILE):
            stream = &streams.streams[lane]
            probability = restart_probabilities[lane % 2]
            probability += (lane < TILE // 4) * self.randomness / MIN_RANDOM_RESTART_PERIOD
            if stream.age < 0 or read_uniform(&block.cursor) < probability:
                self.simulator.reset(stream.record, read_word(&block.cursor))
                stream.age = 0
                block.episode_returns[lane] = 0
            streams.tile.records[lane] = stream.record
        streams.tile.count = TILE
        self.actor.select_actions(streams.tile)
        for _ in range(TILE):
            if block.live_count + min(self.simulator.action_count, BRANCHES) > MAX_LIVE_BRANCHES:
                break
            block.next_lane = (block.next_lane + 1) % TILE
            self.start_group(block, block.next_lane)
        for lane in range(TILE):
            stream = &streams.streams[lane]
            action = streams.tile.actions[lane]
            draw = read_uniform(&block.cursor)
            if get_exploration(lane) and draw < max(get_exploration(lane), self.randomness):
                challenger = self.draw_challenger(block, action)
                if draw < self.randomness:
                    challenger = read_word(&block.cursor) % <uint64_t>self.simulator.action_count
                self.simulator.read_mask(stream.record, block.tile.mask)
                self.draw_actions(block, lane, challenger, &choice)
                action = choice.first_actions[0]
            self.simulator.step(stream.record, action, read_word(&block.cursor), &outcome)
            self.count_step(block, lane, &outcome)
        block.recent_reward *= block.tick / (block.tick + FORGETTING_RATE)
        block.recent_duration *= block.tick / (block.tick + FORGETTING_RATE)
        return 0

    cdef inline void count_step(
        self, BranchBlock block, Py_ssize_t lane, const Outcome* outcome
    ) noexcept nogil:
        cdef Stream* stream = &block.streams.streams[lane]
        stream.age += 1
        block.totals.steps += 1
        block.episode_returns[lane] += outcome.reward
        if not get_exploration(lane):
            block.recent_reward += outcome.reward
            block.recent_duration += outcome.duration
            if outcome.terminated:
                block.terminated_count += 1
                block.terminated_steps += stream.age
        cdef bint has_ended = outcome.terminated or stream.age == self.max_steps
        if has_ended or (self.is_average and stream.age % SEGMENT_STEPS == 0):
            block.totals.episodes += 1
            block.totals.truncated += not outcome.terminated
            block.totals.reward += block.episode_returns[lane]
            block.episode_returns[lane] = 0
        if has_ended:
            stream.age = NEEDS_RESET

    cdef inline Py_ssize_t draw_challenger(self, BranchBlock block, int32_t best) noexcept nogil:
        """Return an action to try whatever its logit: any, one next to `best`, or -1 for none."""
        if not read_uniform(&block.cursor) < self.challenge_probability:
            return -1
        cdef double draw = read_uniform(&block.cursor)
        if draw < 0.5:
            return <Py_ssize_t>(2 * draw * self.simulator.action_count)
        return best - 1 if draw < 0.75 else best + 1

    cdef void draw_actions(
        self, BranchBlock block, Py_ssize_t lane, Py_ssize_t challenger, Group* group
    ) noexcept nogil:
        """Draw actions of the tile's mask from the softmax without replacement, by Gumbel top-k.

        `challenger` comes first, if it is a legal action.
        """
        cdef const float* logits = block.streams.tile.logits + lane
        cdef double[BRANCHES + 1] scores
        cdef int32_t[BRANCHES + 1] actions
        cdef double score
        cdef int rank, count = 0
        cdef int32_t action
        for action in range(<int32_t>self.simulator.action_count):
            if not block.tile.mask[action]:
                continue
            score = logits[action * TILE] + gumbel_quantiles[read_word(&block.cursor) % QUANTILES]
            if action == challenger:
                score = INFINITY
            rank = count
            while rank and scores[rank - 1] < score:
                scores[rank] = scores[rank - 1]
                actions[rank] = actions[rank - 1]
                rank -= 1
            scores[rank] = score
            actions[rank] = action
            count += count < BRANCHES
        group.branch_count = count
        for rank in range(count):
            group.first_actions[rank] = actions[rank]
            group.logits[rank] = logits[actions[rank] * TILE]

    cdef int start_group(self, BranchBlock block, Py_ssize_t lane) except -1 nogil:
        """Start a group from a stream's state, more probably if its best two actions are close."""
        cdef const Stream* stream = &block.streams.streams[lane]
        cdef const float* logits = block.streams.tile.logits + lane
        cdef int32_t best = block.streams.tile.actions[lane]
        if self.simulator.read_mask(stream.record, block.tile.mask) < 2:
            return 0
        block.tile.mask[best] = False
        cdef int32_t second = find_best_legal(logits, block.tile.mask, self.simulator.action_count)
        block.tile.mask[best] = True
        cdef double gap = logits[best * TILE] - logits[second * TILE]
        cdef double acceptance = max(1 / (1 + gap * gap / 4), MIN_ACCEPTANCE)
        if not read_uniform(&block.cursor) < acceptance:
            return 0
        cdef Group* group = &block.groups[block.group_count]
        cdef Py_ssize_t size = self.simulator.record_size
        cdef int k
        self.draw_actions(block, lane, self.draw_challenger(block, best), group)
        group.key = read_word(&block.cursor)
        group.step_count = 0
        # Equal horizons would finish the groups together, in a few large batches.
        group.horizon = <Py_ssize_t>(self.horizon * (1 + read_uniform(&block.cursor) / 2))
        group.weight = 1 / acceptance
        group.discount = 1
        group.level = group.level_magnitude = 0
        memcpy(group.records + BRANCHES * size, stream.record, size * sizeof(double))
        for k in range(group.branch_count):
            memcpy(group.records + k * size, stream.record, size * sizeof(double))
            group.owners[k] = k
            group.ages[k] = stream.age
            group.next_actions[k] = group.first_actions[k]
            group.returns[k] = group.tails[k] = 0
        block.group_count += 1
        block.live_count += group.branch_count
        return 0

    cdef int step_groups(self, BranchBlock block) except -1 nogil:
        cdef Group* group
        cdef Group* last
        cdef Py_ssize_t index
        cdef double reward_rate = 0
        if block.recent_duration > 0:
            reward_rate = block.recent_reward / block.recent_duration
        block.totals.steps += block.live_count
        for index in reversed(range(block.group_count)):
            group = &block.groups[index]
            self.step_branches(group, reward_rate)
            if self.merge_branches(group) or group.step_count >= group.horizon:
                self.write_sample(block, group)
                block.group_count -= 1
                last = &block.groups[block.group_count]
                group[0], last[0] = last[0], group[0]  # each keeps its own records
        return 0

    cdef inline int step_branches(self, Group* group, double reward_rate) except -1 nogil:
        cdef uint64_t seed = compute_word(group.key, group.step_count)
        cdef double fade = 2 - 2 * <double>group.step_count / group.horizon
        cdef double weight = group.discount * min(max(fade, 0.0), 1.0)
        cdef double[BRANCHES] rewards
        cdef double excess
        cdef double* record
        cdef Outcome outcome
        cdef bint[BRANCHES + 1] has_ended
        cdef int k, owner
        for k in range(group.branch_count):
            owner = group.owners[k]
            if owner == TERMINATED_OWNER:
                continue
            if owner == k:
                record = group.records + k * self.simulator.record_size
                self.simulator.step(record, group.next_actions[k], seed, &outcome)
                excess = outcome.reward - reward_rate * outcome.duration
                rewards[k] = weight * (excess if self.is_average else outcome.reward)
                if k == 0 and fade <= 1:
                    group.level += excess
                    group.level_magnitude += fabs(excess)
                group.ages[k] += self.has_time_limit
                has_ended[k] = outcome.terminated or (
                    self.has_time_limit and group.ages[k] == self.max_steps
                )
                if has_ended[k] and self.is_average:
                    self.simulator.reset(record, seed)
                    group.ages[k] = has_ended[k] = 0
            group.returns[k] += rewards[owner]
            if fade <= 1:
                group.tails[k] += rewards[owner]
            if has_ended[owner]:
                group.owners[k] = TERMINATED_OWNER
        group.step_count += 1
        group.discount *= self.gamma
        return 0

    cdef inline bint merge_branches(self, Group* group) noexcept nogil:
        """Merge each branch into the first that equals it. Return whether all have one owner."""
        cdef Py_ssize_t size = self.simulator.record_size
        cdef bint is_merged = True
        cdef int k, other
        for k in range(1, group.branch_count):
            if group.owners[k] < k:
                group.owners[k] = group.owners[group.owners[k]]
            for other in range(k if group.owners[k] == k else 0):
                if (
                    group.owners[other] == other
                    and group.ages[other] == group.ages[k]
                    and self.simulator.are_equal(
                        group.records + other * size, group.records + k * size
                    )
                ):
                    group.owners[k] = other
                    break
            is_merged &= group.owners[k] == group.owners[0]
        return is_merged

    cdef int write_sample(self, BranchBlock block, Group* group) except -1 nogil:
        cdef double* sample = block.samples.append_row()
        cdef double mean = 0
        cdef int k
        for k in range(group.branch_count):
            mean += (group.returns[k] - group.returns[0]) / group.branch_count
        sample[SAMPLE_WEIGHT] = group.weight
        for k in range(BRANCHES):
            sample[SAMPLE_ACTIONS + k] = -1
            sample[SAMPLE_ADVANTAGES + k] = 0
        for k in range(group.branch_count):
            sample[SAMPLE_ACTIONS + k] = group.first_actions[k]
            sample[SAMPLE_ADVANTAGES + k] = group.returns[k] - group.returns[0] - mean
        self.simulator.copy_fields(
            sample + SAMPLE_STATE, group.records + BRANCHES * self.simulator.record_size
        )
        block.group_steps += group.step_count
        if group.step_count >= group.horizon:
            block.cut_steps += group.step_count
            block.level_sum += group.level
            block.level_magnitude += group.level_magnitude
        if 2 * group.step_count > group.horizon:
            add_tail_moments(block, group)
        return 0

    cdef int select_branch_actions(self, BranchBlock block) except -1 nogil:
        cdef double* records[MAX_LIVE_BRANCHES]
        cdef int32_t* targets[MAX_LIVE_BRANCHES]
        cdef Group* group
        cdef Py_ssize_t index, first, lane, count = 0
        cdef int k
        for index in range(block.group_count):
            group = &block.groups[index]
            for k in range(group.branch_count):
                if group.owners[k] == k:
                    records[count] = group.records + k * self.simulator.record_size
                    targets[count] = &group.next_actions[k]
                    count += 1
        block.live_count = count
        for index in range(count_tiles(count)):
            first = index * TILE
            block.tile.count = min(count - first, <Py_ssize_t>TILE)
            memcpy(block.tile.records, records + first, block.tile.count * sizeof(double*))
            self.actor.select_actions(block.tile)
            for lane in range(block.tile.count):
                targets[first + lane][0] = block.tile.actions[lane]
        return 0


cdef void add_tail_moments(BranchBlock block, const Group* group) noexcept nogil:
    cdef double[BRANCHES] shares, tails, returns
    cdef double scale_tail = 0, scale_return = 0
    cdef int k
    for k in range(group.branch_count):  # equal returns must give exactly 0
        tails[k] = group.weight * (group.tails[k] - group.tails[0])
        returns[k] = group.weight * (group.returns[k] - group.returns[0])
    compute_softmax(group.logits, group.branch_count, shares)
    compute_logit_gradient(shares, group.branch_count, tails)
    compute_logit_gradient(shares, group.branch_count, returns)
    for k in range(group.branch_count):
        add_moments(block, group.first_actions[k], tails[k], returns[k])
        scale_tail += group.logits[k] * tails[k]
        scale_return += group.logits[k] * returns[k]
    add_moments(block, block.tail_moments.shape[1] - 1, scale_tail, scale_return)


cdef inline void add_moments(
    BranchBlock block, Py_ssize_t column, double tail, double whole
) noexcept nogil:
    block.tail_moments[0, column] += tail
    block.tail_moments[1, column] += tail * tail
    block.tail_moments[2, column] += fabs(whole)
