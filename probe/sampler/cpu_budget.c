#include "probe/sampler/cpu_budget.h"

#include "base/memory.h"

#include <math.h>

#define AIM 0.8 /* Of the share, so that overspending is repaid and the stride stays stable. */

#define DEFAULT_MIN 0.1
#define DEFAULT_FOR_A_CORE 0.005
#define DEFAULT_HZ 99 /* Above this rate, the default grows with it. */

double cpu_budget_default(uint32_t hz, uint32_t cores)
{
    return MAX(DEFAULT_MIN, DEFAULT_FOR_A_CORE * cores) * MAX(hz, DEFAULT_HZ) / DEFAULT_HZ;
}

struct cpu_budget cpu_budget_of(double share, uint32_t stride_max, uint64_t now_ns,
                                uint64_t spent_ns)
{
    return (struct cpu_budget){share, 1, stride_max, share * BUDGET_SAVINGS_NS, now_ns, spent_ns};
}

void cpu_budget_check(struct cpu_budget *budget, uint64_t now_ns, uint64_t spent_ns)
{
    double allowed_ns = budget->share * (double)(now_ns - budget->checked_ns);
    double used_ns = (double)(spent_ns - budget->spent_ns);
    double most_ns = budget->share * BUDGET_SAVINGS_NS;
    budget->checked_ns = now_ns;
    budget->spent_ns = spent_ns;
    budget->savings_ns = MIN(MAX(budget->savings_ns + allowed_ns - used_ns, -most_ns), most_ns);

    double fitting = ceil(budget->stride * used_ns / (AIM * allowed_ns));
    bool rises = budget->savings_ns < 0 && fitting > budget->stride;
    bool falls = budget->savings_ns > 0 && fitting < budget->stride;
    if (rises || falls)
        budget->stride = (uint32_t)MIN(MAX(fitting, 1), budget->stride_max);
}
