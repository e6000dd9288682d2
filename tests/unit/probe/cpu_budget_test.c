#include "base/memory.h"
#include "probe/sampler/cpu_budget.h"
#include "tests/unit/unit.h"

/* Sampling that would take `demand` of a CPU at the full rate. Returns the share that it took. */
static double spend(struct cpu_budget *budget, double fixed, double demand, int seconds,
                    uint64_t *seed)
{
    uint64_t before_ns = budget->spent_ns;
    for (int i = 0; i < seconds; i++) {
        double noise = 0.8 + (double)random_below(seed, 400) / 1000;
        double used = (fixed + demand / budget->stride) * noise;
        cpu_budget_check(budget, budget->checked_ns + SECOND,
                         budget->spent_ns + (uint64_t)(used * SECOND));
    }
    return (double)(budget->spent_ns - before_ns) / SECOND / seconds;
}

TEST(a_burst_within_the_savings_keeps_the_full_rate)
{
    uint64_t seed = 1;
    struct cpu_budget budget = cpu_budget_of(0.1, 99, 0, 0);
    spend(&budget, 0, 0.7, 1, &seed);
    assert_int_equal(budget.stride, 1);
    spend(&budget, 0, 0.07, 100, &seed);
    assert_int_equal(budget.stride, 1);
}

TEST(any_demand_is_held_to_the_share_and_the_rate_comes_back)
{
    for (uint64_t seed = 0, round = 0; round < 200; round++) {
        struct cpu_budget budget = cpu_budget_of(0.1, 99, 0, 0);
        double demand = 0.15 + (double)random_below(&seed, 3000) / 1000;
        spend(&budget, 0.01, demand, 60, &seed);
        double share = spend(&budget, 0.01, demand, 1000, &seed);
        assert_true(share <= 0.102 && share >= 0.05);
        spend(&budget, 0.01, 0.02, 30, &seed);
        assert_int_equal(budget.stride, 1);
    }
}

TEST(the_default_grows_with_the_cores_and_the_rate)
{
    assert_float_equal(cpu_budget_default(99, 2), 0.1, 1e-6);
    assert_float_equal(cpu_budget_default(19, 128), 0.64, 1e-6);
    assert_float_equal(cpu_budget_default(198, 64), 0.64, 1e-6);
}

TEST(a_share_that_cannot_be_met_gives_the_lowest_rate)
{
    uint64_t seed = 1;
    struct cpu_budget budget = cpu_budget_of(0.001, 99, 0, 0);
    spend(&budget, 0.01, 0.02, 20, &seed);
    assert_int_equal(budget.stride, 99);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_within_the_savings_keeps_the_full_rate),
        cmocka_unit_test(any_demand_is_held_to_the_share_and_the_rate_comes_back),
        cmocka_unit_test(the_default_grows_with_the_cores_and_the_rate),
        cmocka_unit_test(a_share_that_cannot_be_met_gives_the_lowest_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
